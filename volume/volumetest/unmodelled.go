package volumetest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volkit/volkit/mount"
)

// fakeMachine is a mounttest.Fake, with or without disks.
type fakeMachine interface{ Unmodelled() error }

const cannotJudge = `the fake machine cannot judge this plugin, which may well be right
why: %v
what to do: %s
what happened on the fake: %s`

// contentFreeRules are broken, or kept, whatever files a mount shows.
var contentFreeRules = []rule{ruleIdentity, ruleSecrecy, ruleSpec, ruleNoEffect, ruleCleanUp, ruleReadOnly, ruleOptions}

// excuse returns another report if the machine, and not the plugin, may be to blame for what happened.
func (r *rig) excuse(broken rule, what string) string {
	fake, ok := r.m.(fakeMachine)
	if !ok || slices.Contains(contentFreeRules, broken) {
		return ""
	}
	// By its text, as a driver's error arrives as nothing more.
	if strings.Contains(what, mount.ErrNoDisks.Error()) {
		return fmt.Sprintf(cannotJudge, "it has no disks", "set Config.Machine to mounttest.FakeWithDisks, or to mounttest.KernelWithDisks", what)
	}
	if err := fake.Unmodelled(); err != nil {
		return fmt.Sprintf(cannotJudge, err, "set Config.Machine to mounttest.Kernel, and call mounttest.Main from TestMain", what)
	}
	return ""
}
