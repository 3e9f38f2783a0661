// Package outside uses the last commit as a stranger would: from an empty module, through go get
// and go install. Its tests are slow, so they need a build tag:
//
//	go test -tags outside ./test/outside
package outside
