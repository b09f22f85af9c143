"""Tables of labels and events, as people and spreadsheets save them."""
