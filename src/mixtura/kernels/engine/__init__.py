"""The one EM loop, which knows a family only as a list of parts."""
