package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/volkit/volkit/internal/blocking"
	"github.com/volkit/volkit/internal/verdict"
	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/transfer"
)

// transferring is ask for a command whose data may take any time, so that the timeout is for each of its calls.
func transferring[Res any](a *app, cmd *cobra.Command, work func(*node.Client, transfer.Options) (Res, error)) (res Res, err error) {
	defer func() { err = sayInterrupted(cmd.Context(), err) }()
	ctx, cancel := a.limit(cmd.Context())
	defer cancel()
	client, progress, err := a.client(ctx, cmd)
	if err != nil {
		return res, err
	}
	defer progress.stop()
	return work(client, transfer.Options{
		Timeout:    a.timeout,
		OnProgress: progress.setCopied,
		OnWarning:  func(message string) { a.err.linef("volkit: warning: %s", message) },
	})
}

// sayInterrupted has plain words for a context that a signal ended. It keeps nil, and the rest, such as a failure to clear up.
func sayInterrupted(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	return verdict.Reword(err, context.Canceled.Error(), "interrupted")
}

// fileArgument returns "" for standard input or output.
func fileArgument(args []string) string {
	if len(args) < 2 || args[1] == "-" {
		return ""
	}
	return args[1]
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// namesTerminal opens only a character device, as opening a pipe would meet its reader.
func namesTerminal(path string) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	file, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NOCTTY, 0)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return isTerminal(file)
}

// namesStream reports whether a path, such as /dev/fd/1, leads to where a stream goes.
func namesStream(path string, stream io.Writer) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	named, namedErr := os.Stat(path)
	open, openErr := file.Stat()
	return namedErr == nil && openErr == nil && os.SameFile(named, open)
}

func (a *app) export() *cobra.Command {
	var req transfer.ExportRequest
	cmd := &cobra.Command{
		Use:   "export VOLUME [FILE]",
		Short: "Write a volume as a tar archive, or a block volume as a raw image",
		Long: `Write a volume as a tar archive, or a block volume as a raw image, to FILE or standard output.

A FILE that ends in .gz, .tgz or .zst is compressed. The data is of one instant: a volume in use
is read from a temporary snapshot or clone, and any other admits no writer meanwhile.`,
		Example: `  volkit export data data.tar.zst
  volkit export data | ssh other volkit import data --class ebs`,
		Args: takes(1, 2), ValidArgsFunction: a.completeThenFile(volumes),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			path := fileArgument(args)
			if path == "" && isTerminal(a.out.w) || namesTerminal(path) {
				return usagef("an archive is not written to a terminal: name a file, or send it through a pipe")
			}
			toStdout := path == "" || namesStream(path, a.out.w)
			result, err := transferring(a, cmd, func(client *node.Client, opts transfer.Options) (transfer.Result, error) {
				req.Options = opts
				if path == "" {
					return transfer.Export(cmd.Context(), client, a.out.w, req)
				}
				return transfer.ExportFile(cmd.Context(), client, path, req)
			})
			switch {
			case toStdout && errors.Is(err, syscall.EPIPE):
				return statusError(exitSignalled + int(syscall.SIGPIPE))
			case errors.Is(err, transfer.ErrNeedsLive):
				return fmt.Errorf("%w\nStop what writes to it, or give --live to copy it as it changes", err)
			case err != nil || toStdout:
				return err
			}
			return show(a, result, func() { a.out.linef("volume %s exported to %s: %s of data", result.Volume, path, size(result.Bytes)) })
		},
	}
	cmd.Flags().BoolVar(&req.Live, "live", false, "read the volume as it is, even while it is being written")
	return cmd
}

func (a *app) importVolume() *cobra.Command {
	var req transfer.ImportRequest
	cmd := &cobra.Command{
		Use:   "import VOLUME [FILE]",
		Short: "Make a new volume from an export, or from any tar archive",
		Long: `Make a new volume from FILE or standard input: an export, a tar archive or a raw image, compressed or not.

The volume gets its name only once all its data is durable. An existing one is never overwritten.`,
		Example: `  volkit import data data.tar.zst
  podman volume export old | volkit import data --size 10Gi`,
		Args: takes(1, 2), ValidArgsFunction: a.completeThenFile(nil),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			stream, err := a.openInput(cmd.Context(), fileArgument(args))
			if err != nil {
				return sayInterrupted(cmd.Context(), err)
			}
			result, err := transferring(a, cmd, func(client *node.Client, opts transfer.Options) (transfer.Result, error) {
				req.Options = opts
				return transfer.Import(cmd.Context(), client, stream, req)
			})
			if errors.Is(err, node.ErrNeedsSize) {
				return usagef("%v; give one, such as --size 1Gi", err)
			}
			if err != nil {
				return err
			}
			kind := "volume"
			if result.Block {
				kind = "block volume"
			}
			return show(a, result, func() {
				a.out.linef("%s %s imported: %s, class %s", kind, result.Volume, size(result.Size), result.Class)
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Class, "class", "", "the storage `CLASS` (default the default class)")
	flags.Var(&sizeFlag{bytes: &req.Size}, "size", "the least size, or for a raw image in a pipe its exact length (default what the export or the image needs)")
	flags.BoolVar(&req.Block, "block", false, "take the stream for a raw image, whatever it holds")
	addLabelFlag(cmd, &req.Labels)
	_ = cmd.RegisterFlagCompletionFunc("class", a.suggest(classNames))
	return cmd
}

// openInput leaves a file open until the command exits.
func (a *app) openInput(ctx context.Context, path string) (io.Reader, error) {
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		return nil, usagef("%q is a directory: send it as an archive, as in: tar -C DIR -c . | volkit import NAME --size 1Gi", path)
	case path != "":
		a.started = true
		return blocking.Call(ctx, func() (io.Reader, error) { return os.Open(path) }) // a pipe waits for its writer
	case isTerminal(a.stdin):
		return nil, usagef("an archive is not read from a terminal: name a file, or send it through a pipe")
	case slices.Contains(a.file, "-"):
		return nil, usagef("standard input cannot bring both the manifests and the archive: put one in a file")
	}
	return a.stdin, nil
}
