package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/volkit/volkit/internal/socket"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
	"github.com/volkit/volkit/volume/manifest"
)

// app is one run of the command.
type app struct {
	stdin    io.Reader
	out, err *screen
	started  bool // the command line has been understood

	root, output           string
	csi, controllers, file []string
	nodeName               string
	timeout, stepTimeout   time.Duration
	verbose, rebuild       bool
}

// changes is the annotation of a command whose work outlasts an interruption.
const changes = "changes"

func (a *app) command() *cobra.Command {
	var wantVersion bool
	root := &cobra.Command{
		Use:   "volkit",
		Short: "Give volumes to workloads on this node",
		Long: `volkit gives volumes to workloads on this node: from CSI drivers, or from its built-in plugins.

A command goes through the root's agent if one is running, and otherwise opens the root itself.
Exit status: 0 done or yes; 1 failed, no, or work remains; 2 wrong usage; 3 unknown ("can" only).`,
		Example: `  volkit create data --size 1Gi
  volkit acquire web data
  volkit --csi unix:///run/ebs/csi.sock -f classes.yaml classes`,
		SilenceErrors: true, SilenceUsage: true, PersistentPreRunE: a.checkFlags,
		RunE: func(cmd *cobra.Command, args []string) error {
			if wantVersion {
				return a.printVersion(cmd, args)
			}
			return cmd.Help()
		},
	}
	root.Flags().BoolVar(&wantVersion, "version", false, "print the version")
	flags := root.PersistentFlags()
	flags.StringVar(&a.root, "root", cmp.Or(os.Getenv("VOLKIT_ROOT"), node.DefaultRoot), "`DIR` for state and mount points; also $VOLKIT_ROOT")
	flags.StringArrayVar(&a.csi, "csi", nil, "a CSI driver, as `[NAME=]ENDPOINT`; remembered under the root")
	flags.StringArrayVar(&a.controllers, "csi-controller", nil, "the second socket of a split driver, as `[NAME=]ENDPOINT`")
	flags.StringArrayVarP(&a.file, "filename", "f", nil, "Kubernetes manifests: a `FILE`, a folder, or - for stdin")
	flags.DurationVar(&a.timeout, "timeout", 2*time.Minute, "how long to wait; 0 for no limit")
	flags.DurationVar(&a.stepTimeout, "step-timeout", 2*time.Minute, "how long one call to a driver may take; a running agent has its own")
	flags.StringVar(&a.nodeName, "node-name", "", "this node's `NAME` (default the host name); a running agent has its own")
	flags.StringVarP(&a.output, "output", "o", "text", "`FORMAT`: text or json")
	flags.BoolVarP(&a.verbose, "verbose", "v", false, "log each step on stderr; a running agent logs its own")
	_ = root.MarkPersistentFlagDirname("root")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))

	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Use volumes", a.acquire(), a.release(), a.run())
	group("Provision", a.create(), a.expand(), a.modify(), a.snapshot(), a.rollback(), a.remove())
	group("Get data in and out", a.export(), a.importVolume())
	group("Keep track", a.list(), a.inspect(), a.label(), a.rename(), a.adopt(), a.dismiss())
	group("Ask about classes", a.classes(), a.can(), a.capacity(), a.verify())
	group("See and mend the node", a.status(), a.health(), a.reconcile(), a.prune(), a.doctor())
	group("Serve", a.agent(), a.drivers(), a.driver())
	root.AddCommand(&cobra.Command{Use: "version", Short: "Print the version", Args: takes(0, 0), ValidArgsFunction: a.complete(), RunE: a.printVersion})
	root.SetOut(a.out.w)
	root.SetErr(a.err.w)
	tighten(root)
	return root
}

// tighten makes cobra's own commands refuse a word that they do not know, where they would print help and succeed.
func tighten(root *cobra.Command) {
	root.InitDefaultHelpFlag() // or "--help status" takes the command for the flag's value
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			cmd.Args = cobra.ArbitraryArgs
			cmd.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, zsh, fish or powershell") }
		}
	}
}

func (a *app) checkFlags(cmd *cobra.Command, _ []string) (err error) {
	switch {
	case a.output != "json" && a.output != "text":
		return usagef(`the output format is "text" or "json", not %q`, a.output)
	case a.timeout < 0:
		return usagef("the timeout is negative")
	case a.stepTimeout <= 0:
		return usagef("--step-timeout must be above zero")
	}
	// As with arguments: --sub-path "$unset" must not give the whole volume.
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if size, isSize := f.Value.(*sizeFlag); isSize && size.lacksUnit() {
			a.err.linef("volkit: --%s %s is taken as %[2]s bytes; write %[2]sGi for gibibytes, or %[2]sMi for mebibytes", f.Name, size.text)
		}
		list, isList := f.Value.(pflag.SliceValue)
		if f.Value.Type() == "string" && f.Value.String() == "" || isList && slices.Contains(list.GetSlice(), "") {
			err = usagef("--%s is empty", f.Name)
		}
	})
	return err
}

func (a *app) printVersion(*cobra.Command, []string) error {
	return show(a, map[string]string{"version": version()}, func() { a.out.linef("volkit %s", version()) })
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// takes admits from least to most arguments. An empty one is usually an unset shell variable, and must not widen a command.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		usage := cmd.Parent().CommandPath() + " " + cmd.Use
		switch {
		case len(args) < least:
			return usagef("too few arguments for: %s", usage)
		case len(args) > most:
			return usagef("too many arguments for: %s", usage)
		case slices.Contains(args, ""):
			return usagef("an argument is empty in: %s", usage)
		}
		return nil
	}
}

// splitEndpoint reads [NAME=]ENDPOINT. A name has no slash or colon, so a path may hold "=".
func splitEndpoint(arg string) (name, endpoint string, err error) {
	name, endpoint, named := strings.Cut(arg, "=")
	if !named || strings.ContainsAny(name, "/:") {
		name, endpoint = "", arg
	}
	endpoint, err = absolute(endpoint)
	return name, endpoint, err
}

// absolute lets a socket be named by a relative path, and gives it one spelling.
func absolute(endpoint string) (_ string, err error) {
	if endpoint != "" && !strings.Contains(endpoint, ":") {
		if endpoint, err = filepath.Abs(endpoint); err != nil {
			return "", err
		}
	}
	path, err := socket.Path(endpoint)
	if err != nil {
		return "", usageError{err}
	}
	return "unix://" + path, nil
}

func (a *app) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if a.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, a.timeout)
}

func (a *app) config(ctx context.Context, level zapcore.Level) (cfg node.Config, err error) {
	for _, arg := range a.csi {
		var d node.Driver
		if d.Name, d.Endpoint, err = splitEndpoint(arg); err != nil {
			return cfg, err
		}
		cfg.Drivers = append(cfg.Drivers, d)
	}
	for _, arg := range a.controllers {
		name, endpoint, err := splitEndpoint(arg)
		if err != nil {
			return cfg, err
		}
		i := slices.IndexFunc(cfg.Drivers, func(d node.Driver) bool {
			return d.Name == name && name != "" || len(cfg.Drivers) == 1 && (d.Name == "" || name == "")
		})
		if i < 0 {
			return cfg, usagef("--csi-controller %s matches no --csi: give both, under one name", arg)
		}
		cfg.Drivers[i].Name, cfg.Drivers[i].Controller = cmp.Or(cfg.Drivers[i].Name, name), endpoint
	}
	a.started = true
	cfg.Root, cfg.Rebuild, cfg.Logger = a.root, a.rebuild, a.logger(level)
	cfg.StepTimeout = a.stepTimeout
	cfg.NodeName = a.nodeName
	cfg.Files, err = a.gather(ctx)
	return cfg, err
}

// gather reads the manifests. A terminal or a pipe may never end, and a read of one cannot be cancelled.
func (a *app) gather(ctx context.Context) ([]manifest.File, error) {
	var files []manifest.File
	done := make(chan error, 1)
	go func() {
		var err error
		files, err = manifest.Gather(a.stdin, a.file...)
		done <- err
	}()
	select {
	case err := <-done:
		return files, err
	case <-ctx.Done():
		return nil, volume.Postpone(fmt.Errorf("reading the manifests: %w", ctx.Err()))
	}
}

func (a *app) logger(level zapcore.Level) *zap.Logger {
	if a.verbose {
		level = zap.DebugLevel
	}
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime, format.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	format.ConsoleSeparator = " "
	format.CallerKey = zapcore.OmitKey
	encoder := zapcore.NewConsoleEncoder(format)
	if a.output == "json" {
		encoder = zapcore.NewJSONEncoder(format)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(a.err), level))
}

// ask makes one call of a client, with the timeout and a sign of life.
func ask[Res any](a *app, cmd *cobra.Command, call func(*node.Client, context.Context) (Res, error)) (res Res, err error) {
	ctx, cancel := a.limit(cmd.Context())
	defer cancel()
	client, progress, err := a.client(ctx, cmd)
	if err != nil {
		return res, err
	}
	defer progress.stop()
	return call(client, ctx)
}

// client returns a client, and the sign of life that shows its copies until it is stopped.
func (a *app) client(ctx context.Context, cmd *cobra.Command) (*node.Client, *progress, error) {
	cfg, err := a.config(ctx, zapcore.FatalLevel) // all that matters is in the result, as it is through an agent
	if err != nil {
		return nil, nil, err
	}
	progress := a.err.progress(cmd.Context(), strings.TrimPrefix(cmd.CommandPath(), "volkit "))
	client := node.NewClient(cfg).WithCopyOptions(node.CopyOptions{
		OnProgress: progress.setCopied,
		Overtime: func() context.Context {
			progress.announceOvertime()
			return cmd.Context()
		},
	})
	return client, progress, nil
}

// with binds a client's method to its request.
func with[Req, Res any](method func(*node.Client, context.Context, Req) (Res, error), req Req) func(*node.Client, context.Context) (Res, error) {
	return func(c *node.Client, ctx context.Context) (Res, error) { return method(c, ctx, req) }
}

// perform is the whole of most commands: it makes one call, and prints the result as JSON or through text.
func perform[Req, Res any](a *app, cmd *cobra.Command, method func(*node.Client, context.Context, Req) (Res, error), req Req, text func(Res)) error {
	res, err := ask(a, cmd, with(method, req))
	if err != nil {
		return err
	}
	return show(a, res, func() { text(res) })
}

// show prints a result as JSON, or else through text.
func show[Res any](a *app, res Res, text func()) error {
	a.started = true
	if a.output != "json" {
		text()
		return nil
	}
	data, err := json.MarshalIndent(res, "", "  ")
	if err != nil {
		return err
	}
	a.out.raw(cleanJSON(string(data)) + "\n")
	return nil
}
