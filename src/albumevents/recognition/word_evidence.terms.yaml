# Words that name an event and nothing else, by the event's English name or alias. Only these, and
# the vocabulary's own names and aliases, can overrule photos that are sure of another event.
# Leave out a word that is also a given name, a well-known place or a common word in any language:
# Noel, Natale, Jul, Pasqua, Divers. `*` stands for any letters. Case and accents are ignored.
terms:
  wedding: ["*hochzeit*", mariage, boda, bodas, matrimonio, casamento, casamiento, bruiloft,
    trouwerij, huwelijk, "*bröllop*", "bryllup*", häät, wesele, ślub, svatba, svadba, vjenčanje, poroka,
    esküvő, nunta, düğün*, vestuvės, pulmad, kāzas, pernikahan, đám cưới, lễ cưới, shaadi, свадьба,
    весілля, сватба, венчание, γάμος, חתונה, زفاف, عرس, عروسی, शादी, विवाह, বিয়ে, திருமணம், งานแต่ง,
    結婚式, 披露宴, 婚礼, 婚禮, 결혼식]
  birthday: [bday, b day, "*geburtstag*", anniversaire, cumpleaños, cumple, compleanno, aniversário,
    "verjaardag*", "födelsedag*", "fødselsdag*", "bursdag*", "syntymäpäivä*", synttärit, urodziny,
    narozeniny, narodeniny, rođendan, "születésnap*", szülinap, zi de naștere, doğum günü, ulang tahun,
    sinh nhật, день рождения, день народження, рожден ден, γενέθλια, יום הולדת, जन्मदिन, জন্মদিন,
    วันเกิด, 誕生日, 生日, 생일]
  graduation: [abschlussfeier, "abiturfeier", graduación, laurea, formatura, remise des diplômes,
    remise de diplôme, diplomauitreiking, "mezuniyet*", wisuda, tốt nghiệp, выпускной, випускний,
    αποφοίτηση, تخرج, รับปริญญา, 卒業式, 毕业, 畢業, 졸업식]
  christmas: [xmas, x mas, "weihnacht*", heiligabend, joyeux noël, de noël, noël chez, noël en famille,
    navidad, navidades, nochebuena, di natale, buon natale, de natal, feliz natal, kerst, kerstmis,
    kerstdiner, kerstavond, julafton, juleaften, julaften, god jul, joulu, jouluaatto, boże narodzenie,
    wigilia, vánoce, vianoce, karácsony, giáng sinh, рождество, різдво, χριστούγεννα, क्रिसमस, คริสต์มาส,
    クリスマス, 圣诞, 聖誕, 크리스마스, 성탄절]
  easter: [ostern, ostersonntag, pâques, di pasqua, buona pasqua, pasquetta, páscoa, semana santa, pasen,
    påsk, påske, pääsiäinen, wielkanoc, velikonoce, húsvét, uskrs, paskalya, пасха, великдень, πάσχα,
    イースター, 复活节, 復活節, 부활절]
  halloween: [хэллоуин, хеллоуин, ハロウィン, ハロウィーン, 万圣节, 萬聖節, 할로윈, 핼러윈]
  thanksgiving: [acción de gracias, action de grâce, 感恩节, 感恩節, 추수감사절]
  new years eve: [nye, silvesterparty, silvesterfeier, nochevieja, año nuevo, ano novo, capodanno,
    nouvel an, oud en nieuw, "oudejaars*", nyårsafton, nytårsaften, yılbaşı, новый год, новий рік,
    πρωτοχρονιά, 大晦日, 跨年]
  lunar new year: [nouvel an chinois, año nuevo chino, tết nguyên đán, imlek, ตรุษจีน, 春节, 春節, 旧正月, 설날]
  diwali: [deepavali, दिवाली, दीपावली, தீபாவளி]
  holi: [होली]
  eid: [eid al fitr, eid ul fitr, eid al adha, eid mubarak, ramadan kareem, idul fitri, lebaran,
    ramazan bayramı, kurban bayramı, عيد الفطر, عيد الأضحى]
  hanukkah: [chanukah, chanukka, hanoucca, ханука, חנוכה]
  day of the dead: [día de muertos, día de los muertos]
  baptism: [christening, taufe, erstkommunion, konfirmation, firmung, baptême, bautizo, comunión,
    battesimo, prima comunione, cresima, batizado, chrzest, chrzciny, крестины, βάπτιση, 七五三, お宮参り]
  coming of age: [bat mitzvah, jugendweihe, 成人式]
  funeral: [beerdigung, trauerfeier, obsèques, funérailles, enterrement, entierro, funerale, begrafenis,
    uitvaart, begravning, pogrzeb, pohřeb, похороны, κηδεία, 葬式, 葬儀, 葬礼, 葬禮, 장례식]
  fireworks: [feuerwerk, feu d'artifice, fuegos artificiales, vuurwerk, фейерверк, 花火, 불꽃놀이]
  school event: [einschulung, schulfest, 運動会, 入学式, 入園式, 文化祭, 学園祭, 입학식]
  concert: ["*konzert*", concierto, koncert, konsert, концерт, コンサート, 演唱会, 演唱會, 콘서트]
  parade: [karneval, fasching, fastnacht, carnaval, carnevale, desfile, карнавал]
  picnic: [picknick, pique nique, piknik, пикник, ピクニック, 野餐]
  barbecue: [grillen, grillfest, grillabend, barbacoa, churrasco, grigliata, шашлыки, バーベキュー, 烧烤]
  beach holiday: [strandurlaub, strandvakantie, 海水浴]
  hiking: ["*wanderung*", wandern, randonnée, senderismo, vandring, 登山, ハイキング, 徒步, 등산]
  camping: [zelten, acampada, campeggio, acampamento, kamperen, кемпинг, キャンプ, 露营, 露營, 캠핑]
  skiing: [ski trip, skiurlaub, skifahren, skiferien, esquí, settimana bianca, skivakantie, narty,
    горные лыжи, スキー, 滑雪, 스키]
  zoo: [tierpark, zoológico, dierentuin, зоопарк, 動物園, 动物园, 水族館, 水族馆, 동물원]
  theme park: [freizeitpark, parc d'attractions, parque de atracciones, pretpark, europa park, legoland,
    遊園地, 游乐园, 놀이공원]
  museum: [musée, museo, museu, muzeum, музей, 博物館, 博物馆, 美術館, 박물관]

# Built-in aliases and parts of names that have other meanings. Each counts only where it is an
# event's whole name.
ambiguous_words: [aquarium, beach, carnival, circus, commencement, congress, cycling race,
  demonstration, eid, gig, marathon, musical, ramadan, restaurant, running, safari, theatre, workshop]

# Phrases that contain a term and name no event.
false_friends: [christmas island, easter island, kerst eiland, berlin wedding, wedding berlin,
  wedding anniversary, hochzeitstag, hochzeitsreise, anniversaire de mariage, aniversário de casamento,
  aniversario de boda, enterrement de vie, bill nye, nye county, search party, third party,
  クリスマス島, イースター島, 圣诞岛, 聖誕島, 复活节岛, 復活節島, ウイスキー, ハスキー, 위스키, 허스키]
