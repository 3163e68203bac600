# What pictures show when they show none of the scenes. Every scene competes with these.
# These show no event either, whatever album they are in.
blank:
  - a screenshot of a phone app
  - a screenshot of a computer screen
  - a screenshot of a chat conversation
  - a screenshot of a web page
  - a scanned document with text
  - a receipt
  - a chart or diagram
  - a meme with a caption
  - random noise
  - television static
  - a blank image of one colour
close:
  - a close-up of a face
  - a close-up of an object
  - a plate of food
other places:
  - the inside of a shop with shelves of goods
  - a factory or an industrial plant
  - the inside of a factory or warehouse
  - a restaurant or bar
  - a stage with performers
  - a hall with an audience
  - a stadium or sports field
  - an amusement park
  - people on the lawn of a garden or a park
  - a swimming pool
  - the inside of a church
  - a museum gallery
  - pupils in a classroom
  - a bathroom
  - a corridor or staircase
  - the inside of a vehicle
