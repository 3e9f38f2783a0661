package node

import (
	"errors"
	"fmt"
	"strings"

	"github.com/volkit/volkit/internal/obstacle"
)

// advise corrects the way out that an error gives, where the node knows more than the layer that made it.
func (c *call) advise(err error) error {
	if holder, ok := errors.AsType[obstacle.HolderError](err); ok {
		if used, _ := c.inContainer(holder.Workload, holder.Name); used {
			return reworded{err, holder.Error(), holder.Advise(stopContainer)}
		}
	}
	if class, ok := errors.AsType[obstacle.MissingClassError](err); ok {
		if lines := c.runLinesIfUnanswered(class.Name); len(lines) > 0 {
			advice := fmt.Sprintf("driver %q has not answered yet, so it has no %s: start it with %s", class.Name, class.Kind, strings.Join(lines, " and "))
			return reworded{err, class.Error(), advice}
		}
	}
	return err
}

// reworded is an error with a part of its text replaced. Its causes and verdicts stay.
type reworded struct {
	err      error
	from, to string
}

func (r reworded) Error() string { return strings.Replace(r.err.Error(), r.from, r.to, 1) }
func (r reworded) Unwrap() error { return r.err }
