"""The whole job in one call: `cluster`, its result `Analysis`, the writers of that result, and `AutoClusterer`."""
