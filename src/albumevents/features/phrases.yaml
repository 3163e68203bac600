# What pictures show when they show no occasion. Every event competes with these.
not a photograph:
  - a screenshot of a phone app
  - a screenshot of a computer screen
  - a screenshot of a chat conversation
  - a screenshot of a web page
  - a scanned document with text
  - a receipt
  - a chart or diagram
  - a map
  - a meme with a caption
  - a logo or icon
no subject:
  - random noise
  - a blank image of one colour
  - a blurry out-of-focus picture
  - an abstract pattern or texture
  - a completely dark picture
rooms:
  - an office with desks and computers
  - a bedroom
  - a kitchen
  - a living room
  - a bathroom
  - an empty room or corridor
  - the aisles of a shop
  - a factory or warehouse
  - a house seen from the street
  - a car park
things:
  - a product for sale
  - a piece of furniture
  - an electronic device
  - clothes and shoes
  - tools and building work
  - a parked car
  - a plate of food
  - a plant or flower
  - the sky
daily life:
  - a selfie
  - a portrait of a man
  - a portrait of a woman
  - a child playing
  - people standing around
  - a pet dog
  - a pet cat
