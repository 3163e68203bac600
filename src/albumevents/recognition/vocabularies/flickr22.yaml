# The 22 events of Flickr-22 (Guo et al., 2018, Table II), in lower case.
baseball:
  - a batter swinging at a baseball game
  - a pitcher throwing a baseball
  - players on a baseball or softball field
basketball:
  - players in a basketball game
  - shooting a basketball at the hoop
  - dribbling on a basketball court
birthday:
  - blowing out the candles on a birthday cake
  - a birthday party with balloons and party hats
  - opening birthday presents
christmas:
  - a decorated christmas tree
  - a family opening christmas presents
  - santa claus and christmas lights
concert:
  - a band performing on stage
  - a singer with a microphone under stage lights
  - the crowd at a live concert
cruise:
  - a cruise ship in port
  - passengers on the deck of a cruise ship
  - the sea and the coast seen from a ship
easter:
  - children on an easter egg hunt
  - painted easter eggs in a basket
  - the easter bunny
exhibition:
  - visitors looking at artworks in a gallery
  - exhibits on display in a museum
  - stands at a trade fair
football:
  - an american football game
  - american football players in helmets and pads
  - a quarterback being tackled
graduation:
  - graduates in caps and gowns
  - receiving a diploma at a graduation ceremony
  - a graduate posing with family
halloween:
  - people in halloween costumes
  - carved pumpkins and spooky decorations
  - children trick-or-treating
hiking:
  - hikers with backpacks on a trail
  - a footpath through a forest
  - the view from a mountain summit
parade:
  - floats in a street parade
  - a marching band in a parade
  - crowds lining the street to watch a procession
party:
  - friends drinking at a party
  - people dancing in a nightclub
  - guests posing at a house party
skate:
  - a skateboarder doing a trick
  - skating at a skate park
  - people ice skating or roller skating
skiing:
  - skiers and snowboarders on a snowy slope
  - a chairlift at a ski resort
  - people in ski gear in the mountains
soccer:
  - players in a soccer match
  - kicking a soccer ball
  - a goalkeeper in front of a soccer goal
surfing:
  - a surfer riding a wave
  - carrying a surfboard on the beach
  - surfers paddling out to sea
thanksgiving:
  - a roast turkey for thanksgiving dinner
  - a family around the thanksgiving table
  - pumpkin pie and thanksgiving dishes
travel:
  - tourists sightseeing in a foreign city
  - a famous landmark or monument
  - the streets and markets of an old town
wedding:
  - a bride and groom
  - a wedding ceremony
  - guests at a wedding reception
zoo:
  - animals in an enclosure at the zoo
  - giraffes, elephants, monkeys and lions in a zoo
  - visitors watching animals at a zoo or aquarium
