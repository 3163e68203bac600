"""The Flickr crawl, training and evaluation."""
