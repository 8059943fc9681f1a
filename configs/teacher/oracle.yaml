_target_: prefrl.teachers.simulated.Simulated
