// Random draws from distributions, and dropout.
#pragma once
