"""What all teachers who take their time share: people, models, and functions that run beside the training.

Their queries wait in the archive, and each answer is stored there as it arrives. A run that is killed loses none.
"""
