package machines

import (
	"cmp"
	"context"
	"strings"
	"unicode/utf8"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
	"github.com/cluster-api-lathe/lathe/server/internal/backend"
	"github.com/cluster-api-lathe/lathe/server/internal/fault"
	"github.com/cluster-api-lathe/lathe/server/internal/site"
)

const defaultConsoleBytes = 256 << 10

// Console reads the machine's boot log or screen from the platform.
func (s *Service) Console(ctx context.Context, req *lathev1.ConsoleMachineRequest) (*lathev1.ConsoleMachineResponse, error) {
	c, err := s.begin(ctx, req)
	if err != nil {
		return nil, err
	}
	defer c.Release()

	limit := int(cmp.Or(req.GetLimitBytes(), defaultConsoleBytes))
	var console backend.Console
	err = c.Run(ctx, site.Consoles, func(ctx context.Context) (err error) {
		console, err = c.console(ctx, limit)
		return err
	})
	if err != nil {
		return nil, err
	}
	if console.Screenshot != nil {
		return &lathev1.ConsoleMachineResponse{Content: &lathev1.ConsoleMachineResponse_Screenshot{Screenshot: console.Screenshot}}, nil
	}
	log := strings.ToValidUTF8(string(console.Log), string(utf8.RuneError))
	return &lathev1.ConsoleMachineResponse{
		Content:   &lathev1.ConsoleMachineResponse_Log{Log: tail(log, limit)},
		Truncated: console.Truncated || len(log) > limit,
	}, nil
}

func (c *call) console(ctx context.Context, limit int) (backend.Console, error) {
	if err := c.locate(ctx); err != nil {
		return backend.Console{}, err
	}
	seen, err := c.findExisting(ctx)
	switch {
	case err != nil:
		return backend.Console{}, err
	case seen.report.Unmarked:
		return backend.Console{}, fault.New(fault.ConsoleUnavailable, "machine %q is still being built", c.ref.GetName())
	case !c.owns(seen.report.Machine):
		return backend.Console{}, c.notOwned(seen.report.Machine)
	}
	return seen.found[0].Console(ctx, limit)
}

// tail returns at most limit bytes from the end of text, and splits no character.
func tail(text string, limit int) string {
	start := max(0, len(text)-limit)
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return text[start:]
}
