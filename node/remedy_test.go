package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volkit/volkit/manager"
)

func TestTheRemedyForAHungMountBeginsWithTheServer(t *testing.T) {
	s := VolumeStatus{Next: "volkit release web data"}
	s.State = manager.StateHung
	assert.Regexp(t, `^mend the server.* volkit release web data$`, s.Remedy())
	s.State = manager.StateBroken
	assert.Equal(t, s.Next, s.Remedy())
}
