// Loss functions.
#pragma once
