//go:build !linux

package node

import "context"

func checkPrivileges() Finding {
	return Finding{"privileges", LevelProblem, "this platform cannot mount volumes", "use Linux"}
}

func checkNamespace(_ context.Context, driver, _, _ string, _ Finding) Finding {
	return fine("namespace", "%s is on a platform without mount namespaces", driver)
}

func isReadOnly(string) bool { return false }
