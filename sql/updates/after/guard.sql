SELECT freshness_internal.note_guarded_names(NULL);
