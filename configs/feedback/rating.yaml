# A mark from 1 to 5 for one clip.
_target_: prefrl.feedback.kinds.Rating
clips: 1
