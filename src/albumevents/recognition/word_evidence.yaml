# What owners call albums when they name no occasion. An event's name competes with these.
files: [photos, my pictures, miscellaneous, new folder, unsorted files, favourites, edited copies,
  archive, gallery, camera uploads, project, part two, event, various things]
subjects: [family, friends, children, grandmother, home, office, work, pets, flowers, garden, car,
  food, nature, portraits]
times: [summer, autumn, winter, spring, july, december, sunday, weekend, vacation, holidays, trip]
people: [maria, david, mr smith, aunt susan, hans, yuki, priya, ahmed, james and linda]
places: [the alps, an island, the coast, a lake, africa, australia, brazil, canada, china, egypt,
  england, france, germany, greece, india, indonesia, iran, ireland, israel, italy, japan, korea,
  mexico, morocco, nepal, pakistan, peru, russia, spain, sweden, thailand, turkey, usa, vietnam,
  beijing, chicago, delhi, jerusalem, rome, texas, tokyo]
