network:
  encoder:
    convs: [[16, 7, 3], [16, 5, 2], [16, 3, 1], [16, 3, 1]]
    units: 64
members: 3
learning_rate: 3.0e-4
updates_per_label: 10.0
teacher_error: 0.1
scale: 0.05
