"""Read labelled albums and photos in each supported data set layout."""
