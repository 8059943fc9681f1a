# Play in the process that trains.
{}
