package coalesce

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestAReadIsSharedWithThoseWhoAskedBeforeItsFirstRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := NewShared[int]()
		mayBegin, mayEnd := make(chan struct{}), make(chan struct{})
		reads := 0
		ask := func() <-chan int {
			answer := make(chan int, 1)
			go func() {
				number, err := shared.FreshAfterWait(t.Context(), func(begin func()) (int, error) {
					<-mayBegin
					begin()
					<-mayEnd
					begin()
					reads++
					return reads, nil
				})
				assert.NoError(t, err)
				answer <- number
			}()
			synctest.Wait()
			return answer
		}

		first, duringWait := ask(), ask()
		close(mayBegin)
		synctest.Wait()
		afterFirstRequest := ask()
		close(mayEnd)
		assert.Equal(t, []int{1, 1, 2}, []int{<-first, <-duringWait, <-afterFirstRequest})
	})
}
