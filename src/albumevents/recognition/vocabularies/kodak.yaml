# The 11 events of Cao et al. (2008). Their Table 1 defines each by what a photo shows, and so do
# these descriptions. Their twelfth class, "none of the above", is `unknown`.
beach fun:
  - people playing on the beach
  - children in the sand and the surf
ball games:
  - players on a baseball field
  - players on a soccer pitch
  - players on an american football field
skiing:
  - a skier on a snowy slope
  - people on skis on a mountain by day
graduation:
  - a graduate in an academic cap and gown
  - students in gowns at a graduation ceremony
wedding:
  - a bride in her wedding dress
  - a bride and groom
birthday party:
  - a birthday cake with candles
  - people with balloons and birthday hats
christmas:
  - a decorated christmas tree
  - a room with christmas decorations
urban tour:
  - tall buildings along a city street
  - a paved square surrounded by buildings
yard or park:
  - grass and trees in a park
  - people on the lawn in a back yard
family time:
  - a family together on the sofa in the living room
  - several people sitting on a living room rug
dining:
  - several people at a table with dishes of food
  - a group having dinner in a restaurant
