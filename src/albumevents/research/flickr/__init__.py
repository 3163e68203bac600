"""Crawl and curate a data set of albums from Flickr (Guo et al., section IV-A)."""
