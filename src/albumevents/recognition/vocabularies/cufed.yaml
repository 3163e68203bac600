# The 23 events of CUFED (Wang et al., 2017), spelt as in its labels.
Architecture:
  - the facade of a notable building
  - architectural details of columns, arches and windows
  - the grand interior of a cathedral or palace
BeachTrip:
  - people on holiday at a sandy beach
  - children playing in the sand and swimming in the sea
  - waves on the shore at the seaside
Birthday:
  - blowing out the candles on a birthday cake
  - a birthday party with balloons and party hats
  - opening birthday presents
BusinessActivity:
  - a speaker giving a presentation at a conference
  - colleagues in a business meeting
  - people with name badges at a trade show
CasualFamilyGather:
  - a family get-together at home
  - relatives sharing a meal around a table
  - a family barbecue in the back yard
Christmas:
  - a decorated christmas tree
  - a family opening christmas presents
  - santa claus and christmas lights
Cruise:
  - a cruise ship in port
  - passengers on the deck of a cruise ship
  - the cabins and dining room of a cruise ship
Graduation:
  - graduates in caps and gowns
  - receiving a diploma at a graduation ceremony
  - a graduate posing with family
GroupActivity:
  - a group of people doing a team-building activity
  - volunteers working together at a community event
  - a club or class on a group outing
Halloween:
  - people in halloween costumes
  - carved pumpkins and spooky decorations
  - children trick-or-treating
Museum:
  - exhibits on display in a museum
  - paintings and sculptures in an art gallery
  - ancient artefacts in a glass case
NatureTrip:
  - hiking on a trail in the wilderness
  - a landscape of mountains, forests and lakes
  - a waterfall or canyon in a national park
PersonalArtActivity:
  - a person painting or drawing a picture
  - making arts and crafts by hand
  - a handmade artwork in progress in a studio
PersonalMusicActivity:
  - a person practising a musical instrument at home
  - friends playing guitars in a jam session
  - a student playing at a music recital
PersonalSports:
  - a person skiing or snowboarding
  - a person surfing, kayaking or water skiing
  - a person cycling, running or skateboarding
  - a person rock climbing
  - friends playing golf, tennis or bowling
Protest:
  - protesters holding signs and banners
  - a political demonstration marching down a street
  - police facing a crowd at a rally
ReligiousActivity:
  - a priest leading a church service
  - a baptism or first communion
  - worshippers praying at a temple or mosque
  - a religious procession
Show:
  - a band performing on stage at a concert
  - dancers and actors performing in a theatre
  - an audience watching a live show
  - models on the runway at a fashion show
Sports:
  - two teams playing a match on a sports field
  - spectators watching a game in a stadium
  - a basketball or ice hockey game in an arena
  - competitors racing on a track
ThemePark:
  - roller coasters and rides at an amusement park
  - a family visiting disneyland
  - meeting costumed characters at a theme park
UrbanTrip:
  - tourists sightseeing in a city
  - city streets with shops and traffic
  - a city skyline and its landmarks
Wedding:
  - a bride and groom
  - a wedding ceremony
  - guests at a wedding reception
Zoo:
  - animals in an enclosure at the zoo
  - giraffes, elephants, monkeys and lions in a zoo
  - visitors watching animals at a zoo or aquarium
