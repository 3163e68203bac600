# The 11 scenes of Cao et al. (2008). Their twelfth class is `none`.
coast:
  - a beach and the sea
  - the sea coast with waves
  - the ocean and the horizon
open country:
  - open countryside with fields
  - a wide landscape of meadows and low hills
  - a valley with a river or a lake
  - a desert or a plain
forest:
  - a forest
  - trees in the woods
mountain:
  - a mountain range
  - snowy mountain peaks
  - a rocky mountain
inside city:
  - a city street between buildings
  - the facade of a building in a city
  - skyscrapers and tall buildings
  - a town square
  - doors, windows and shop fronts along a street
suburb:
  - a suburban house with a lawn
  - a detached house in a residential neighbourhood
highway:
  - a highway with cars
  - an open road
living room:
  - a living room with a sofa
  - people in a living room
bedroom:
  - a bedroom with a bed
  - people in a bedroom
office:
  - an office with desks and computers
  - people in an office
kitchen:
  - a kitchen with cabinets and a stove
  - people in a kitchen
