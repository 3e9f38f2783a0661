// Package thread runs code that leaves its thread unfit for other goroutines, as a change of mount namespace does.
package thread
