# A folder per subject.
