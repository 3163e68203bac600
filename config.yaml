# Every setting with its default. Override one with `--config key=value` or `--configfile FILE`.
# A results directory saves its library's settings for later runs. `key=null` restores a default.
# Relative paths are resolved against the working directory.

# The directory to label. Only the `sidecars` target writes there.
# Without `photos` or `dataset`, a synthetic demo runs.
photos: null
# Labelled albums to train and evaluate on: a CSV file, or a directory of <event>/<album>/, PEC,
# CUFED or embeddings. With flickr22, they are crawled from Flickr first.
dataset: null
# A trained model's directory. With null, events are recognised from their names and descriptions.
model: null
# The events to choose among: everyday, flickr22, pec, cufed, kodak, your own YAML file,
# or a list of those. A data set has its own events, for which this supplies descriptions.
events: everyday
# How photos form albums: `folder`, `time`, or `auto`, which keeps a directory that is one occasion.
group_by: auto
# The minimum number of photos in an album detected by time. Raise it for fewer albums.
min_album_photos: 3
# Label only this many of the newest albums, and estimate the time for the rest. With null, all.
limit: null
# Encode only as many photos of an album as its event needs, and infer the labels of the rest.
quick: false
# Globs of names or relative paths to skip, besides dot files, recycle bins and thumbnails.
exclude: []
# The evidence, from 0 to 1, required to name an album's event. Raise it for higher precision.
min_evidence: 0.006

# What the `sidecars` target does with the tags: write, preview or remove.
sidecar_action: write
# The confidence, from 0 to 1, below which an event or scene is omitted from the sidecars.
sidecar_min_confidence: 0.6

# The output directory. It must be outside `photos`.
results: results
# The feature store, which results directories may share. With null, `features` under `results`.
store: null

# A SigLIP, SigLIP 2 or CLIP model: its name on the Hugging Face hub, or a directory.
backbone: google/siglip2-base-patch16-224
# A commit, tag or branch of that model. With null, the main branch as first downloaded.
backbone_revision: null
# The device that runs the networks: auto, cpu, cuda or mps.
device: auto
# The maximum number of photos in a batch. With null, 64 on cpu, 128 on cuda and 32 on mps.
batch_size: null
# The number of extraction jobs. One job already uses every core of a machine.
shards: 1

# The preset, default or paper, which supplies each of the next ten settings that is null.
preset: default
# The image feature: `embedding` for the backbone's, a timm model, a torchvision checkpoint
# or a Parquet file.
image_feature: null
# The scene feature: `names` for scores against scene names, a Places checkpoint, or as above.
scene_feature: null
# The event names' vectors: `text` for the text encoder, a word2vec file, or a gensim-data name.
label_vectors: null
# The time feature: `cyclic` month, weekday and hour; or the `paper`'s 6-d vector.
time_feature: null
# The confusion matrix for clustering events: `out_of_fold` probabilities, or validation `counts`.
confusion: null
# The method saved in `model/`: the `refined` text prior, or the paper's `H-AN`.
method: null
# The classifier of seed photos: `text`, or an `svm` trained on the training half of the photo labels.
seeds: null
# The label propagation method: `anchored`, or the `paper`'s.
propagation: null
# The cues for comparing photos: any of embedding, colour, sift, time and gps.
cues: null
# The number of nearest neighbours linked to each photo, or `all` of its album.
neighbours: null

# Your own scenes, in a YAML file like that for `events`. With null, the 11 of Cao et al.
scenes: null
# The CSV file of corrections. With null, `corrections.csv` under `results`, if that exists.
corrections: null
# Training photos for the events' seed classifiers: a CSV file, or a directory of <class>/.
event_examples: null
# Training photos for the scenes' seed classifiers, in the same formats.
scene_examples: null
# A CSV file of `path`, `photo_event` and `photo_scene`. Half of its albums train, and the rest test.
photo_labels: null

# For PEC and CUFED, the images' directory within `dataset`. With null, `images` if that exists.
dataset_images: null
# For PEC, the list of training albums, within `dataset` or its `meta` directory.
train_list: train.txt
# For PEC, the list of test albums, in the same locations.
test_list: test.txt
# The methods to compare: `all`, or any of model, refined, zero-shot, H-AN, H-AvS, LF-AN, LF-FC, LF-AvS,
# AN, FC, AvS and AgS; and your own methods, each a .py file or a .csv of predictions.
methods: [all]
# The `run` in each row of the evaluation. With null, the name of the results directory.
run_name: null
# The random seed for the splits and for training.
seed: 0
# The number of seeds to evaluate, counting up from `seed`. The first one's model is saved.
repeats: 1
# The share of each event's albums to test on, unless the data set has a split.
test_share: 0.18
# The share of each event's other albums to validate on, unless the data set has a split.
validation_share: 0.2

# The attention network's latent sizes k to choose among on the validation albums.
latent_sizes: [32, 64]
# The attention network's hidden widths to choose among on the validation albums.
hidden_sizes: [128]
# The number of photos m in one input of the attention network.
photos_per_album: 64
# The weight mu of the attention network's label loss.
label_loss_weight: 0.1
# The epochs in each of the two training phases. A small data set gets more, to reach 200 steps.
epochs: 20
# Affinity Propagation's damping.
damping: 0.5
# The step of the search for fusion weights.
fusion_step: 0.05
# The values of m to plot validation accuracy at. Each costs three networks.
curve_photos: [4, 16, 64, 128]
# The numbers of training albums per event to plot the refined model's recall at.
curve_albums: [0, 2, 5, 15]
# Further runs to compare with this one, each with its changes: `{short: {epochs: 5}}`.
ablations: {}

# For `dataset=flickr22`: the crawl's state, photos and review.csv. With null, `flickr` under `results`.
crawl_dir: null
# The crawl. Its key comes from FLICKR_API_KEY and FLICKR_API_SECRET in the environment.
flickr:
  # The users to start from: names, ids such as 12345678@N00, or profile URLs.
  users: []
  # The maximum number of users to visit, even if some events lack albums.
  max_users: 300000
  # A published manifest.json to rebuild, instead of a new crawl.
  manifest: null
  # `reusable` for Creative Commons and the public domain; `all`; or a list of Flickr's licence ids.
  licences: reusable
  # The target number of albums per event.
  albums_per_event: 55
  # The number of test albums per event.
  test_albums: 10
  # Further candidates for each event, to replace those that you drop.
  spare_albums: 10
  # The maximum number of albums from one owner.
  albums_per_owner: 5
  # The maximum number of albums of one event from one owner.
  albums_per_owner_and_event: 2
  # The minimum number of usable photos in an album.
  min_photos: 10
  # The maximum number of photos in an album. Each 500 cost one API call.
  max_photos: 500
  # By event, the words that mark it in a title, in place of the built-in ones or its name.
  keywords: {}
  # By event, an album's maximum span in days, in place of the built-in limit or 14.
  max_days: {}
  # The API rate limit, shared by all of your jobs. Flickr allows 3600 per key.
  calls_per_hour: 3500
  # The rate limit for the image hosts, which publish no limit.
  downloads_per_hour: 3600
  # The timeout of a stalled request, in seconds.
  timeout: 30
