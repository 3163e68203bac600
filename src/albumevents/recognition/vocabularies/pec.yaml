# The 14 events of the Personal Events Collection (Bossard et al., 2013), spelt as in its labels.
birthday:
  - an adult blowing out the candles on a birthday cake
  - friends celebrating a birthday with drinks
  - a grown-up's birthday dinner
children_birthday:
  - a child blowing out the candles on a birthday cake
  - a children's birthday party with balloons and party hats
  - a child opening birthday presents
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
road_trip:
  - the open road seen from a car
  - a car parked at a scenic viewpoint
  - road signs, motels and petrol stations along a highway
saint_patricks_day:
  - a st patrick's day parade
  - people dressed in green with shamrocks and leprechaun hats
  - celebrating st patrick's day in an irish pub
skiing:
  - skiers and snowboarders on a snowy slope
  - a chairlift at a ski resort
  - people in ski gear in the mountains
wedding:
  - a bride and groom
  - a wedding ceremony
  - guests at a wedding reception
