# @package _global_
# People answer in a browser, or a script through the same JSON API. Needs the `web` extra.
max_pending: 16  # an open query grows stale while it waits
wait_seconds: 60
teacher:
  _target_: prefrl.teachers.human.Human
  instructions: ${oc.select:env.instructions,"Judge how well the agent does."}  # heads the page
  sittings: 5  # the labels fall due in so many batches, with unattended training in between; null spreads them evenly
  lead: 0.1  # training pauses once it is this share of the run ahead of the labels; null never pauses
  overlap: 0.0  # share of the queries that a second person answers too
  repeat: 0.05  # share of the queries that the same person is shown again later, with the sides swapped
  lease_seconds: 60  # for which a pair that was handed out is not given to anyone else; an open page renews it
  host: 127.0.0.1
  port: null  # null is that of the run's last link, or else 8765, or else any free one
  replay: true  # draw clips by replaying the episode, where that repeats it; false always films live
  cameras: 4  # environments that are filmed live, as Atari's are
