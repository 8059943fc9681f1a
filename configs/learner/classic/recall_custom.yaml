# Under preset/recall, a file named custom would reach agent=custom too.
updates_per_label: 0.5
