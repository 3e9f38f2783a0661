package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/internal/shellword"
	"github.com/volkit/volkit/launch"
	"github.com/volkit/volkit/node"
)

func (a *app) drivers() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drivers",
		Short: "List the CSI drivers; add, run or remove one",
		Example: `  volkit drivers
  volkit drivers add hostpath -- hostpathplugin --endpoint={endpoint} --nodeid={node} --statedir={state}`,
		Args: takes(0, 0), ValidArgsFunction: a.complete(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			all, err := ask(a, cmd, (*node.Client).Drivers)
			if all == nil {
				return err
			}
			return errors.Join(show(a, all, func() { a.driverTable(all) }), err)
		},
	}
	cmd.AddCommand(a.addDriver(), a.runDriver(), a.removeDriver())
	return cmd
}

func (a *app) driverTable(all []node.DriverStatus) {
	if len(all) == 0 {
		a.out.linef("There is no CSI driver: see `volkit drivers add --help`.")
		return
	}
	rows := [][]string{{"NAME", "DRIVER", "VERSION", "ROLE", "HEALTH", "VOLUMES", "SNAPSHOTS"}}
	for _, d := range all {
		rows = append(rows, []string{d.Name, cmp.Or(d.Driver, "-"), cmp.Or(d.Version, "-"), d.Role, d.Health, strconv.Itoa(len(d.Volumes)), strconv.Itoa(len(d.Snapshots))})
	}
	a.out.table(rows)
	for _, d := range all {
		if d.Error != "" {
			a.out.linef("%s (%s): %s", d.Name, d.Role, d.Error)
		}
	}
}

func driverNames(ctx context.Context, cfg node.Config, _ []string) (names []string) {
	all, _ := node.NewClient(cfg).Drivers(ctx)
	for _, d := range all {
		names = append(names, d.Name)
	}
	return names
}

func (a *app) addRoleFlag(cmd *cobra.Command, role *node.Role, usage string) {
	roles := []string{string(node.RoleNode), string(node.RoleController)}
	cmd.Flags().Func("role", usage, func(text string) error {
		if !slices.Contains(roles, text) {
			return errors.New("it is node or controller")
		}
		*role = node.Role(text)
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc("role", a.suggest(fixed(roles)))
}

// addedDriver is what "drivers add" prints as JSON: the line to run, or else the unit that runs it and what came of that.
type addedDriver struct {
	Name     string             `json:"name"`
	Endpoint string             `json:"endpoint"`
	Run      []string           `json:"run"`
	Unit     string             `json:"unit,omitempty"`
	Driver   string             `json:"driver,omitempty"`
	Classes  []capability.Table `json:"classes,omitempty"`
}

func (a *app) addDriver() *cobra.Command {
	var process node.DriverProcess
	var noUnit bool
	cmd := &cobra.Command{
		Use:   "add NAME [--role node|controller] [--env-file F] [--image REF] -- ARG...",
		Short: "Record a driver and, where systemd runs, start it",
		Long: `Record a driver. Where systemd runs, also install and start its unit, and show what its class can do.
Elsewhere, print the line that runs it. Once it answers, NAME is a storage class.

In each ARG, {endpoint} becomes the driver's socket as unix:///PATH, {node} this node's name,
{root} the root, and {state} a directory of the driver's own. Nothing else in it is interpreted.`,
		Example: `  volkit drivers add hostpath -- hostpathplugin --endpoint={endpoint} --nodeid={node} --statedir={state}
  volkit drivers add ebs --role controller --env-file /etc/volkit/aws.env --image "$image" -- controller --endpoint={endpoint}`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) != 1) || len(args) == 1 && process.Image == "" {
				return usagef("give one name, then -- and the driver's program and arguments")
			}
			return takes(1, 1)(cmd, args[:1])
		},
		ValidArgsFunction: a.completeThenFile(nil),
		RunE: func(cmd *cobra.Command, args []string) error {
			process.Name, process.Args, process.NodeName = args[0], args[1:], a.nodeName
			added, err := ask(a, cmd, func(c *node.Client, ctx context.Context) (addedDriver, error) {
				return addDriver(ctx, c, process, launch.HasSystemd() && !noUnit)
			})
			if err != nil {
				return err
			}
			return show(a, added, func() {
				if added.Unit == "" {
					a.err.linef("volkit: driver %s is on record, and its class will be usable once this runs:", added.Name)
					a.out.linef("%s", shellword.Join(added.Run))
					return
				}
				a.out.linef("driver %s is ready: %s, run by %s", added.Name, added.Driver, added.Unit)
				a.out.linef("")
				a.matrix(added.Classes)
			})
		},
	}
	flags := cmd.Flags()
	a.addRoleFlag(cmd, &process.Role, "the `ROLE` of this half of a split driver: node or controller")
	flags.StringVar(&process.EnvFile, "env-file", "", "a `FILE` of KEY=VALUE lines for its environment, read at each start and stored nowhere")
	flags.StringVar(&process.Image, "image", "", "run it in a privileged container of the image `REF`; the ARGs then follow its entry point")
	flags.StringVar(&process.Engine, "engine", "", "`podman` or docker, for --image (default the one that has the image, else podman)")
	flags.BoolVar(&noUnit, "no-unit", false, "only print the line that runs it, even where systemd runs")
	return cmd
}

func addDriver(ctx context.Context, c *node.Client, process node.DriverProcess, withUnit bool) (added addedDriver, _ error) {
	process, err := launch.Check(process)
	if err != nil {
		return added, err
	}
	volkit, err := os.Executable()
	if err != nil {
		return added, err
	}
	result, err := c.AddDriver(ctx, process)
	if err != nil {
		return added, err
	}
	p, err := findProcess(c, process.Name, process.Role)
	if err != nil {
		return added, err
	}
	added = addedDriver{Name: p.Name, Endpoint: p.Endpoint(), Run: launch.RunLine(volkit, p)}
	if !withUnit {
		return added, nil
	}
	status, err := launch.Start(ctx, c, launch.StartRequest{Process: p, Volkit: volkit, Restart: result.Changed})
	if err != nil {
		return added, err
	}
	added.Unit = launch.Unit(p)
	added.Driver = status.Driver
	added.Classes, err = c.Classes(ctx, p.Name)
	return added, err
}

// findProcess needs a role only to choose between two.
func findProcess(c *node.Client, name string, role node.Role) (node.AddedProcess, error) {
	all, err := c.DriverProcesses(name)
	if err != nil {
		return node.AddedProcess{}, err
	}
	var roles []string
	for _, p := range all {
		if p.Role == role || role == "" && len(all) == 1 {
			return p, nil
		}
		roles = append(roles, "--role "+p.Role.String())
	}
	if all[0].Role == "" {
		return node.AddedProcess{}, usagef("driver %s was added with no role: leave --role out", name)
	}
	return node.AddedProcess{}, usagef("say which process of driver %s: %s", name, strings.Join(roles, " or "))
}

func (a *app) runDriver() *cobra.Command {
	var role node.Role
	cmd := &cobra.Command{
		Use:     "run NAME",
		Short:   "Become a driver that was added, in the foreground, for any supervisor",
		Example: "  volkit drivers run hostpath",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(driverNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			a.started = true
			var cfg node.Config
			cfg.Root = a.root
			p, err := findProcess(node.NewClient(cfg), args[0], role)
			if err != nil {
				return err
			}
			p.NodeName = cmp.Or(a.nodeName, p.NodeName)
			return fmt.Errorf("driver %s: %w", p.Name, launch.Exec(cmd.Context(), p))
		},
	}
	a.addRoleFlag(cmd, &role, "the `ROLE` to run, if the name has both")
	return cmd
}

func (a *app) removeDriver() *cobra.Command {
	return &cobra.Command{
		Use:     "rm NAME",
		Short:   "Stop and forget a driver that no volume or snapshot needs",
		Example: "  volkit drivers rm hostpath",
		Args:    takes(1, 1), ValidArgsFunction: a.complete(driverNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			name := args[0]
			stopped := false
			removal, err := ask(a, cmd, func(c *node.Client, ctx context.Context) (node.DriverRemoval, error) {
				removal, err := c.RemoveDriver(ctx, node.RemoveDriverRequest{Name: name})
				if err != nil || !launch.HasSystemd() {
					return removal, err
				}
				root, err := c.Root()
				if err == nil {
					stopped, err = launch.Stop(ctx, root, name)
				}
				return removal, err
			})
			if err != nil {
				return err
			}
			return show(a, removal, func() {
				switch {
				case stopped:
					a.out.linef("driver %s stopped and removed", name)
				case removal.Existed:
					a.out.linef("driver %s removed; if its process is running, stop it", name)
				default:
					a.err.linef("volkit: there is no driver %s: %s", name, cmp.Or(removal.Hint, "nothing to do"))
				}
				if removal.State != "" {
					a.out.linef("its own files stay, in %s", removal.State)
				}
			})
		},
	}
}
