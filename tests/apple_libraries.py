"""Create the database of a synthetic Apple Photos library."""

import sqlite3
from contextlib import closing

ASSET_DEFAULTS = {
    "ZHIDDEN": 0,
    "ZTRASHEDSTATE": 0,
    "ZFAVORITE": 0,
    "ZVISIBILITYSTATE": 0,
    "ZDATECREATED": None,
    "ZLATITUDE": -180.0,
    "ZLONGITUDE": -180.0,
}


def create_database(bundle, assets, albums=None, *, asset_table="ZASSET"):
    """Write `database/Photos.sqlite` in `bundle`, and return its path.

    `assets` maps a path below `originals` to column values, which may include `ZTIMEZONEOFFSET`.
    `albums` maps a title to a list of those paths.
    """
    (database_path := bundle / "database/Photos.sqlite").parent.mkdir(parents=True, exist_ok=True)
    columns = ["Z_PK", "ZDIRECTORY", "ZFILENAME", *ASSET_DEFAULTS]
    asset_keys = {path: key for key, path in enumerate(assets, 1)}
    with closing(sqlite3.connect(database_path)) as connection, connection:
        connection.executescript(
            f"""CREATE TABLE {asset_table} ({", ".join(columns)});
            CREATE TABLE ZADDITIONALASSETATTRIBUTES (ZASSET, ZTIMEZONEOFFSET);
            CREATE TABLE ZGENERICALBUM (Z_PK, ZKIND, ZTITLE, ZTRASHEDSTATE);
            CREATE TABLE Z_28ASSETS (Z_28ALBUMS, Z_3ASSETS, Z_FOK_3ASSETS);"""
        )
        for path, values in assets.items():
            row = [asset_keys[path], *path.rsplit("/", 1)]
            row += [values.get(name, default) for name, default in ASSET_DEFAULTS.items()]
            connection.execute(
                f"INSERT INTO {asset_table} VALUES ({','.join('?' * len(row))})", row
            )
            connection.execute(
                "INSERT INTO ZADDITIONALASSETATTRIBUTES VALUES (?, ?)",
                [asset_keys[path], values.get("ZTIMEZONEOFFSET")],
            )
        for album_key, (title, paths) in enumerate((albums or {}).items(), 1):
            connection.execute("INSERT INTO ZGENERICALBUM VALUES (?, 2, ?, 0)", [album_key, title])
            connection.executemany(
                "INSERT INTO Z_28ASSETS VALUES (?, ?, 0)",
                [(album_key, asset_keys[path]) for path in paths],
            )
    return database_path
