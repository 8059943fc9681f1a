"""Everything that is stored: encodings, versions, and the migrations that keep old files opening."""
