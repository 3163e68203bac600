# For each event of Flickr-22: the words that mark it in a title, and the most days that it lasts.
# A final s makes no difference, and a longer phrase takes its words from a shorter one.
events:
  baseball: {days: 3, words: [baseball]}
  basketball: {days: 3, words: [basketball]}
  birthday: {days: 3, words: [birthday, bday, b day, birthday party, bday party, b day party]}
  christmas: {days: 14, words: [christmas, xmas, x mas]}
  concert: {days: 3, words: [concert]}
  cruise: {days: 30, words: [cruise, cruise trip, cruise vacation]}
  easter: {days: 7, words: [easter]}
  exhibition: {days: 7, words: [exhibition, exhibit]}
  football: {days: 3, words: [football]}
  graduation: {days: 3, words: [graduation, commencement]}
  halloween: {days: 7, words: [halloween, hallowe'en]}
  hiking: {days: 14, words: [hiking, hike, hiking trip]}
  parade: {days: 2, words: [parade]}
  party: {days: 2, words: [party]}
  skate: {days: 3, words: [skate, skating, skateboard, skateboarding, skatepark]}
  skiing: {days: 14, words: [skiing, ski, ski trip, skiing trip, ski vacation]}
  soccer: {days: 3, words: [soccer]}
  surfing: {days: 14, words: [surfing, surf, surf trip, surfing trip]}
  thanksgiving: {days: 5, words: [thanksgiving]}
  travel: {days: 30, words: [travel, traveling, travelling, trip, vacation]}
  wedding: {days: 3, words: [wedding]}
  zoo: {days: 2, words: [zoo, zoo trip, trip to the zoo]}
# Phrases that hold an event's word and mean something else.
misleading:
  - christmas island
  - easter island
  - tom cruise
  - cruise night
  - jet ski
  - water ski
  - water skiing
  - labour party
  - democratic party
  - republican party
  - wedding anniversary
