# Album names that a model wrote (synthetic), by the event that they name.
christmas: [Xmas 2021, Weihnachten 2019, Noël chez mamie, Navidad, Natale 2018, Kerst, クリスマス,
  圣诞节, Boże Narodzenie, Jul 2020, Heiligabend bei Oma, Рождество, Weihnachtsfeier Firma]
wedding: [Hochzeit Tante Inge, Mariage de Claire et Paul, Boda de Ana, Matrimonio Luca, 結婚式, 婚礼,
  Свадьба Маши, Bruiloft Jan, Wesele Kasi, Tom and Sue wedding, Casamento]
birthday: [2019 Omas 80. Geburtstag, Anniversaire Léa, Cumpleaños de Pablo, Compleanno nonna,
  誕生日, Emma bday, Dads 60th birthday, День рождения, Verjaardag Sanne, Kindergeburtstag, 생일]
graduation: [Abschlussfeier, Graduación, Laurea Marco, 卒業式, Sam graduation, Remise des diplômes,
  毕业典礼]
easter: [Ostern 2020, Pâques, Pasqua, Wielkanoc]
skiing: [Skiurlaub Ischgl, Ski 2018, Esquí Baqueira, スキー]
hiking: [Wanderung Zugspitze, Randonnée Vercors, Senderismo, 登山]
funeral: [Beerdigung Opa, Enterrement, Grandpa funeral]
religious ceremony: [Taufe Lena, Baptême, Primera comunión, Erstkommunion, Christening]
new year's eve: [Silvester 2019, Nochevieja, NYE 2020, Capodanno]
concert: [Konzert Rammstein, Concierto, Coldplay gig]
camping: [Zelten am See, Acampada, キャンプ]
zoo or safari: [Tierpark, 動物園, Zoo Leipzig]
picnic or barbecue: [BBQ at Mikes, Grillen, Pique-nique]
parade or carnival: [Karneval Köln, Fasching, Pride parade]
beach holiday: [Strandurlaub, Playa, Plage]
theme park: [Disneyland, Europa-Park, Legoland]
halloween: [Halloween 2019, ハロウィン]
# A person, a place or another word, each of which resembles the name of an event.
ambiguous: [Noël, Natale, Natalia, Pasquale, Pascal, Pascua, Silvester, Sylwester, Jul, Ramadan, Eid,
  Christmas Island, Osterinsel, Isla de Pascua, Berlin Wedding, Palm Beach, Marathon, Workshop, Safari,
  Concerto, Diverse, Diversen, Diversos, SCI, Ski, Natal, Baptiste, Deepa, Holly Day, Valentina, Campinas,
  Carnival, Bolo, Toy, Gift, Camp, Matrimoniale, Congress, 圣诞岛, Рождественский бульвар]
none: [Florida, misc, Misc stuff, New folder, Untitled, Italy, Paris, Berlin, Japan 2019, California,
  Hawaii, Colorado, Orlando, Las Vegas, Mallorca, India, China, Mexico, Israel, Turkey, Emma,
  John and Mary, Oma, Tante Inge, Grandma, Kids, Family, Friends, Work, Home, Summer, Winter 2018,
  Spring, Best of, Favorites, Edited, Export, Old, Scans, To sort, Sonstiges, Verschiedenes, Divers,
  Varios, その他, Разное, Neuer Ordner, temp, test, Originals, RAW, Selection, Print, Dog, Garden,
  House, Car, Weekend, Holiday, Vacation, Urlaub, Trip, Lightroom, Facebook, Downloads, Screenshots,
  abc, Noel, Carol, Easter Island, Christchurch, Holly, London, New York, Norway, Switzerland,
  Austria, Rio, Kenya, Peter, Anna, Müller, Random, Stuff, Album, Documents]
