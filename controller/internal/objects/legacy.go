package objects

import (
	"errors"

	"github.com/cluster-api-lathe/lathe/controller/internal/condition"
)

// Explain splits a step's error into what to show and what to retry.
func Explain(err error) (condition.Condition, error) {
	if blocked, ok := errors.AsType[condition.BlockedError](err); ok {
		return blocked.Condition, nil
	}
	if err == nil || errors.Is(err, ErrStale) {
		return condition.Condition{}, err
	}
	return condition.FromError(err), err
}
