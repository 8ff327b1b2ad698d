"""Methods that divide the rows among a given number of centres."""
