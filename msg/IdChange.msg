string MERGED=merged
string SPLIT=split

std_msgs/Header header
string kind    # MERGED: source is now part of target. SPLIT: target was part of source.
uint32 source
uint32 target
