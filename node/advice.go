package node

import (
	"errors"
	"fmt"
	"strings"

	"github.com/volkit/volkit/internal/obstacle"
	"github.com/volkit/volkit/internal/verdict"
)

// advise corrects the way out that an error gives, where the node knows more than the layer that made it.
func (c *call) advise(err error) error {
	if holder, ok := errors.AsType[obstacle.HolderError](err); ok {
		if used, _ := c.inContainer(holder.Workload, holder.Name); used {
			return verdict.Reword(err, holder.Error(), holder.Advise(stopContainer))
		}
	}
	if class, ok := errors.AsType[obstacle.MissingClassError](err); ok {
		if lines := c.runLinesIfUnanswered(class.Name); len(lines) > 0 {
			advice := fmt.Sprintf("driver %q has not answered yet, so it has no %s: start it with %s", class.Name, class.Kind, strings.Join(lines, " and "))
			return verdict.Reword(err, class.Error(), advice)
		}
	}
	return err
}
