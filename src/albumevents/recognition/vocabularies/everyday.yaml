# Occasions that fill personal libraries. Each description is one way that the event can look.

# Milestones
wedding:
  family: celebration
  aliases: [marriage]
  descriptions:
    - a bride and groom
    - guests at a wedding reception
    - a wedding ceremony outdoors or in a church
    - bridesmaids and groomsmen posing
    - the first dance and speeches at a wedding
    - an indian wedding ceremony with garlands and henna
    - a couple in traditional dress at their wedding ceremony
birthday:
  family: celebration
  aliases: [birthday party]
  descriptions:
    - blowing out the candles on a birthday cake
    - a birthday party with balloons and party hats
    - opening birthday presents
    - children playing at a birthday party
    - friends and family celebrating an adult's birthday
graduation:
  family: celebration
  aliases: [commencement]
  descriptions:
    - graduates in caps and gowns
    - receiving a diploma at a graduation ceremony
    - a graduate posing with family
    - the audience and speakers at a commencement ceremony
new baby:
  family: celebration
  aliases: [newborn, baby shower]
  descriptions:
    - a newborn baby asleep in a blanket
    - parents holding their newborn in hospital
    - a portrait of a baby a few months old
    - relatives holding the new baby
    - a pregnant woman at a baby shower
coming of age:
  family: celebration
  aliases: [prom, quinceañera, bar mitzvah]
  descriptions:
    - a girl in a ball gown at her quinceañera
    - reading from the torah at a bar mitzvah
    - teenagers in formal dress at their prom
religious ceremony:
  family: ceremony
  aliases: [baptism, first communion, pilgrimage]
  descriptions:
    - a baptism or first communion in a church
    - a priest and congregation at a church service
    - worshippers praying at a temple or mosque
    - a hindu, sikh or buddhist ceremony
    - a religious procession
    - offerings and incense at a temple festival
funeral:
  family: ceremony
  aliases: [memorial service]
  descriptions:
    - mourners in black at a funeral
    - a coffin with wreaths of flowers

# Feasts and holidays
christmas:
  family: celebration
  aliases: [christmas eve, christmas party]
  descriptions:
    - a decorated christmas tree
    - a family opening christmas presents
    - santa claus and christmas lights
    - people in santa hats and festive jumpers at a christmas party
    - christmas dinner at a festive table
    - exchanging gifts at an office christmas party
    - a nativity play or carol singers
    - a christmas market
easter:
  family: celebration
  descriptions:
    - children on an easter egg hunt
    - painted easter eggs in a basket
    - children with the easter bunny
halloween:
  family: celebration
  descriptions:
    - people in halloween costumes
    - carved pumpkins and spooky decorations
    - children trick-or-treating
    - a halloween party with witches, zombies and skeletons
thanksgiving:
  family: celebration
  descriptions:
    - a roast turkey for thanksgiving dinner
    - pumpkin pie on the thanksgiving table
    - a family at thanksgiving dinner
    - cooking the thanksgiving meal
new year's eve:
  family: celebration
  aliases: [new year]
  descriptions:
    - a new year's eve party with champagne and confetti
    - the countdown to midnight on new year's eve
    - a crowd seeing in the new year at night
lunar new year:
  family: celebration
  aliases: [chinese new year]
  descriptions:
    - red lanterns and red envelopes for chinese new year
    - a lion dance or dragon dance
    - making dumplings for the spring festival
diwali:
  family: celebration
  descriptions:
    - oil lamps and rangoli for diwali
    - a family lighting diyas and sparklers at diwali
    - people in festive indian clothes at a diwali celebration
holi:
  family: celebration
  descriptions:
    - people covered in coloured powder at holi
    - a crowd throwing colours in the air
eid or ramadan:
  family: celebration
  aliases: [iftar]
  descriptions:
    - a muslim family celebrating eid
    - an iftar meal with dates and ramadan lanterns
    - a community breaking the fast together at iftar
hanukkah:
  family: celebration
  descriptions:
    - lighting the candles of a hanukkah menorah
    - dreidels, latkes and doughnuts for hanukkah
day of the dead:
  family: celebration
  descriptions:
    - an ofrenda with marigolds and sugar skulls
    - catrina face paint on día de los muertos
fireworks:
  family: celebration
  descriptions:
    - fireworks in the night sky
    - a crowd watching a firework display

# Gatherings
party:
  family: celebration
  aliases: [office party, annual party]
  descriptions:
    - friends drinking at a party
    - people dancing in a nightclub
    - colleagues celebrating at an office party
    - guests chatting at a party with drinks and a buffet
    - party games and karaoke
    - a fancy dress party
    - coworkers sharing cake and snacks in the office
    - a group photo at a company's annual party
family gathering:
  family: gathering
  aliases: [family reunion]
  descriptions:
    - a family get-together at home
    - grandparents, parents and children posing together
    - relatives sharing a meal around a table
    - a group photo at a family reunion
meal out:
  family: gathering
  aliases: [restaurant, dinner out]
  descriptions:
    - friends having dinner in a restaurant
    - dishes served at a restaurant table
    - a group at a long table in a restaurant or pub
picnic or barbecue:
  family: gathering
  aliases: [bbq]
  descriptions:
    - a picnic on a blanket in the park
    - grilling at a barbecue in the garden
    - people eating at picnic tables outdoors
    - a potluck under a park shelter
school event:
  family: gathering
  aliases: [first day of school, sports day]
  descriptions:
    - pupils and their teacher in a classroom
    - children in a school play or sports day
    - pupils in uniform at a school assembly
    - students and teachers at a school function
    - a prize-giving at school
conference:
  family: gathering
  aliases: [congress, workshop, symposium]
  descriptions:
    - a speaker giving a presentation at a conference
    - people with name badges at a trade show
    - an audience listening to a talk in a lecture hall
    - a panel discussion or workshop
    - a group photo of conference delegates

# Public events
concert:
  family: show
  aliases: [music festival, gig]
  descriptions:
    - a band performing on stage
    - a singer with a microphone under stage lights
    - the crowd at a music festival
    - an orchestra or choir giving a concert
    - musicians playing live in a small venue
theatre or dance show:
  family: show
  aliases: [ballet, musical, circus]
  descriptions:
    - actors in a play on a theatre stage
    - dancers performing on stage
    - acrobats at a circus show
    - the cast in costume in a scene of a musical
parade or carnival:
  family: street event
  aliases: [street festival]
  descriptions:
    - floats and marching bands in a street parade
    - dancers in carnival costumes
    - a traditional street festival
    - costumed performers and crowds at a folk festival
    - drummers and torchbearers in a night procession
protest:
  family: street event
  aliases: [demonstration, protest march]
  descriptions:
    - protesters holding signs and banners
    - a political demonstration marching down a street
    - a speaker addressing a rally

# Sport
sports match:
  family: sport
  aliases: [tournament, championship, football match]
  descriptions:
    - two teams playing a match on a sports field
    - spectators watching a game in a stadium
    - a basketball or ice hockey game in an arena
    - a game of baseball, cricket or tennis
    - competitors at an amateur sports tournament
    - athletes competing in a gym or on a track
    - competitors at an archery, shooting or golf tournament
    - a sports team posing with medals and a trophy
running or cycling race:
  family: sport
  aliases: [marathon, triathlon, bike race, fun run]
  descriptions:
    - runners with race numbers in a marathon
    - cyclists in a bike race
    - runners at the start or finish line of a race

# Trips and outings
beach holiday:
  family: trip
  aliases: [beach]
  descriptions:
    - people on holiday at a sandy beach
    - children playing in the sand and swimming in the sea
    - waves on the shore at the seaside
    - a tropical island resort with palm trees
    - a sunset over the beach
    - a walk along the coast, with rocks and tide pools
city trip:
  family: trip
  aliases: [sightseeing]
  descriptions:
    - tourists sightseeing in a city
    - a famous landmark, monument or ancient ruin
    - the streets and squares of an old town
    - a city skyline
    - the waterfront and bridges of a city
    - a cathedral, castle or temple visited by tourists
road trip:
  family: trip
  descriptions:
    - the open road seen from a car
    - a car or camper van parked at a scenic viewpoint
    - a scenic drive on a winding mountain road
    - a roadside stop on a car or motorcycle tour
cruise or boat trip:
  family: trip
  aliases: [sailing]
  descriptions:
    - passengers on the deck of a cruise ship
    - the crew sailing a yacht
    - a cruise ship in port
    - the cabins and dining room of a cruise ship
hiking:
  family: trip
  aliases: [hike, trekking]
  descriptions:
    - hikers with backpacks on a trail
    - a footpath through a forest
    - the view from a mountain summit
    - a waterfall or lake on a hike
camping:
  family: trip
  descriptions:
    - tents at a campsite
    - people around a campfire
    - cooking on a camp stove beside a tent
    - a caravan or camper at a campground
    - a tent under the stars
    - the view from inside a tent
skiing:
  family: trip
  aliases: [ski holiday, snowboarding]
  descriptions:
    - skiers and snowboarders on a snowy slope
    - a chairlift at a ski resort
    - cross-country skiing or ski touring in the mountains
water sports:
  family: trip
  aliases: [scuba diving, surfing, kayaking]
  descriptions:
    - a surfer riding a wave
    - kayaking or rafting
    - snorkelling or scuba diving
    - a coral reef seen on a dive
    - paddling a canoe or paddleboard
zoo or safari:
  family: trip
  aliases: [aquarium]
  descriptions:
    - animals in an enclosure at the zoo
    - visitors watching fish at an aquarium
    - wild animals seen on safari
theme park:
  family: trip
  aliases: [amusement park, disneyland]
  descriptions:
    - roller coasters and rides at an amusement park
    - a family visiting disneyland
    - meeting costumed characters at a theme park
museum visit:
  family: trip
  aliases: [museum, exhibition]
  descriptions:
    - exhibits on display in a museum
    - paintings and sculptures in an art gallery
    - historic vehicles or machines in a museum hall
    - artefacts in glass cases with labels
    - the period rooms and grounds of a historic house museum
