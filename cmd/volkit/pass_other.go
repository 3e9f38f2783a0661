//go:build !linux

package main

import "os"

var passedOn []os.Signal

func cameFromTerminal(os.Signal) bool { return false }
