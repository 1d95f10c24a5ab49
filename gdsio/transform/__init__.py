"""From a decoded picture to the wanted one: geometry, resampling and value scaling."""
