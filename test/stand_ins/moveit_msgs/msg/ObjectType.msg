# In MoveIt, this message belongs to object_recognition_msgs.
string key
string db
