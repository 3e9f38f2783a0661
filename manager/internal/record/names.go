package record

// WithoutFormerNames leaves one record of each asset. There can be two after a rename or a rollback, when a state file from
// a backup meets later second copies, or a rebuild meets copies that were half written. Deleting either would then delete both.
func WithoutFormerNames(assets []Asset) (current, superseded []Asset) {
	byKey := map[string]int{}
	for _, a := range assets {
		i, seen := byKey[a.Key]
		switch {
		case a.Key == "" || a.Phase == Retained:
			current = append(current, a)
		case !seen:
			byKey[a.Key] = len(current)
			current = append(current, a)
		case a.supersedes(&current[i]):
			superseded = append(superseded, current[i])
			current[i] = a
		default:
			superseded = append(superseded, a)
		}
	}
	return current, superseded
}

// supersedes chooses between two records of one asset: first the one that keeps the data, then the one that was renamed later.
func (a *Asset) supersedes(other *Asset) bool {
	stays := func(a *Asset) bool { return a.Replaces == "" && a.Phase != Deleting }
	if stays(a) != stays(other) {
		return stays(a)
	}
	return a.FormerName == other.Name || other.FormerName == ""
}
