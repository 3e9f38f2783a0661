// Package api holds the tests that keep the code's shape: which package may import which, and that
// nothing exported is ever removed or changed. After adding to the API, record it with:
//
//	go test ./test/api -update
package api
