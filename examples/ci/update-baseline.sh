#!/bin/sh
# Usage: sh update-baseline.sh judge|labels. Then commit baselines/ and cassettes/.
exec pytest --suite search --agentseek-profile "$1" --record \
  --agentseek-baseline "baselines/$1" --agentseek-accept
