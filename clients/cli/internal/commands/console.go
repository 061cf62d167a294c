package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/cluster-api-lathe/lathe/clients"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

const (
	// maxConsoleBytes is the API's limit.
	maxConsoleBytes = 1 << 20
	minInterval     = 100 * time.Millisecond
	maxInterval     = time.Hour
)

// consoleCommand is one run of the console command.
type consoleCommand struct {
	*app
	in         inputFlags
	follow     bool
	interval   time.Duration
	limitBytes int
	screenshot screenshotFlags

	tail logTail
	text consoleText
}

func (a *app) consoleCommand() *cobra.Command {
	c := &consoleCommand{app: a}
	command := a.namedCommand("console", "Print a machine's boot log, or save a screenshot where the platform has no log", &c.in)
	command.Use = "console NAME"
	command.Args = func(_ *cobra.Command, names []string) error {
		if len(names) > 1 {
			return fmt.Errorf("console reads one machine at a time, and %d are named", len(names))
		}
		return nil
	}
	command.ValidArgsFunction = func(command *cobra.Command, given []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(given) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.completeMachines(&c.in)(command, given, prefix)
	}
	command.Example = "  lathe machine console web-1\n  lathe machine console web-1 --follow\n" +
		"  lathe machine console web-1 --screenshot web-1.png    # on vSphere"
	flags := command.Flags()
	flags.BoolVar(&c.follow, "follow", false, "go on printing what is added to the log, until interrupted")
	flags.DurationVar(&c.interval, "interval", 3*time.Second, "how often --follow asks, from 100ms to 1h")
	flags.IntVar(&c.limitBytes, "limit-bytes", 256<<10, "how many `bytes` of the log's end to read, up to 1048576")
	flags.StringVar(&c.screenshot.path, "screenshot", "", "the `file` for a screenshot (default: NAME-TIME.png in this directory)")
	flags.BoolVar(&c.screenshot.overwrite, "overwrite", false, "let --screenshot replace a file")
	command.RunE = a.runWithWorker(c.run)
	return command
}

func (c *consoleCommand) run(ctx context.Context, names []string) error {
	if c.limitBytes < 1 || c.limitBytes > maxConsoleBytes {
		return invalid("--limit-bytes must be from 1 to %d", maxConsoleBytes)
	}
	if c.interval < minInterval || c.interval > maxInterval {
		return invalid("--interval must be from 100ms to 1h")
	}
	if err := c.screenshot.check(); err != nil {
		return err
	}
	requests, err := c.existingRequests(ctx, &c.in, names)
	if err != nil {
		return err
	}
	r := requests[0]
	call := &lathev1.ConsoleMachineRequest{
		Ref:        r.GetRef(),
		InlineSite: r.GetInlineSite(),
		Handle:     r.GetHandle(),
		LimitBytes: int32(c.limitBytes),
	}
	response, err := c.read(ctx, call)
	if err != nil {
		return c.withOwnerAdvice(ctx, r, err)
	}
	if _, isScreenshot := response.GetContent().(*lathev1.ConsoleMachineResponse_Screenshot); isScreenshot {
		return c.showScreenshot(r.GetRef().GetName(), response)
	}
	return c.showLog(ctx, call, response)
}

// read calls Console. With --follow it waits out an outage, or a machine that has no console for now.
func (c *consoleCommand) read(ctx context.Context, call *lathev1.ConsoleMachineRequest) (*lathev1.ConsoleMachineResponse, error) {
	var reported string
	for {
		response, err := callWithRetry(ctx, c.client.Machines.Console, call)
		delay, transient := retryDelay(err)
		mayPass := transient || exitCode(err) == exitTimedOut || clients.Reason(err) == lathev1.ErrorReason_ERROR_REASON_CONSOLE_UNAVAILABLE
		if !c.follow || !mayPass || ctx.Err() != nil {
			return response, err
		}
		if problem := c.formatError(err); problem != reported {
			c.notef("trying again: %s", problem)
			reported = problem
		}
		sleep(ctx, max(delay, c.interval), nil)
	}
}

// showLog prints the first response's log, and with --follow what later ones add to it.
func (c *consoleCommand) showLog(ctx context.Context, call *lathev1.ConsoleMachineRequest, response *lathev1.ConsoleMachineResponse) error {
	if c.screenshot.path != "" {
		c.notef("this platform gives a log and no screenshot, so %s is not written", c.screenshot.path)
	}
	if response.GetTruncated() {
		c.notef("this is only the end of the log; see --limit-bytes")
	} else if response.GetLog() == "" {
		c.notef("the log is empty so far")
	}
	if !c.follow {
		return errors.Join(c.printLog(response.GetLog(), response.GetTruncated()), c.endLine())
	}
	for {
		if err := c.printAdded(response); err != nil {
			return err
		}
		sleep(ctx, c.interval, nil)
		var err error
		response, err = c.read(ctx, call)
		if err != nil {
			return errors.Join(err, c.endLine())
		}
	}
}

// printAdded prints the part of a response's log that no earlier response had.
func (c *consoleCommand) printAdded(response *lathev1.ConsoleMachineResponse) error {
	added, continues := c.tail.advance(response.GetLog())
	if !continues {
		if err := c.endLine(); err != nil {
			return err
		}
		if response.GetTruncated() {
			c.notef("some of the log may be missing here; see --limit-bytes and --interval")
		} else {
			c.notef("the log has started again")
		}
	}
	if added == "" {
		return nil
	}
	return c.printLog(added, !continues && response.GetTruncated())
}

func (c *consoleCommand) printLog(log string, truncated bool) error {
	if c.output != "table" {
		return c.printMessage(&lathev1.ConsoleMachineResponse{Content: &lathev1.ConsoleMachineResponse_Log{Log: log}, Truncated: truncated})
	}
	_, err := io.WriteString(c.stdout, c.text.plain(log))
	return err
}

// endLine ends an unfinished line of the log, such as a login prompt.
func (c *consoleCommand) endLine() error {
	_, err := io.WriteString(c.stdout, c.text.end())
	return err
}

func (c *consoleCommand) showScreenshot(name string, response *lathev1.ConsoleMachineResponse) error {
	if c.follow {
		c.notef("this platform gives a screenshot, so there is no log to follow")
	}
	if c.output != "table" && c.screenshot.path == "" {
		return c.printMessage(response)
	}
	path, err := c.screenshot.save(name, response.GetScreenshot())
	if err != nil {
		return err
	}
	if c.output != "table" {
		c.notef("saved a screenshot of %s to %s", name, path)
		return c.printMessage(response)
	}
	_, err = fmt.Fprintf(c.stdout, "saved a screenshot of %s to %s\n", name, sanitize(path))
	return err
}
