"""One module for each format of traffic. `known` lists them."""
