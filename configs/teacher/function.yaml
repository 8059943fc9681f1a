# A function of your own that takes its time. It is called beside the training, and each answer is stored at once.
# Any teacher function gets these settings if it is `async`, or if one of them is given.
_target_: null
concurrency: 8  # calls at a time: in threads, or on one event loop if it is `async`
frames: 0  # of each fragment, evenly spaced, as (frames, height, width, 3) bytes in `fragment.frames`
repeat: 0.0  # share of the queries that is asked again later, with the sides swapped
lead: 0.1  # this and the next two are as in human.yaml
replay: true
cameras: 4
