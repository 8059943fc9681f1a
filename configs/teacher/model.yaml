# @package _global_
# A model behind a chat endpoint that speaks OpenAI's protocol. Needs the `model` extra.
# The key, if the server needs one, is read from the variable OPENAI_API_KEY and is never stored.
wait_seconds: 120
teacher:
  _target_: prefrl.teachers.model.Model
  base_url: null  # as in http://localhost:8000/v1; in its query and in `request`, the word OPENAI_API_KEY stands for the key
  model: null  # its name at that endpoint
  instructions: ${oc.select:env.instructions,"Judge how well the agent does."}
  concurrency: 8  # calls at a time
  frames: 4  # of each fragment, evenly spaced; a text task sends its conversations instead
  frame_size: 384  # larger frames are shrunk to this many pixels
  both_ways: false  # ask again with the sides swapped, and call a disagreement a tie
  repeat: 0.05  # share of the queries that is asked again later, to see how often the model agrees with itself
  timeout_seconds: 120  # of one call
  retries: 8  # of a call that times out, or meets a rate limit or a server's error; then the run stops
  request: {}  # further fields of each request, as in +teacher.request.temperature=0
  lead: 0.1  # this and the next two are as in human.yaml
  replay: true
  cameras: 4
